// The calls of 64-bit Windows that attile makes, declared as windows.h declares them. Including that header would give
// every user its macros, such as min, near and ERROR.
#pragma once

#if defined(_WIN32)
#include <cstddef>

struct HINSTANCE__;
struct _SECURITY_ATTRIBUTES;

extern "C" {
__declspec(dllimport) unsigned long GetLastError();
__declspec(dllimport) int CloseHandle(void* handle);
__declspec(dllimport) void* GetCurrentProcess();
__declspec(dllimport) int GetProcessAffinityMask(void* process, std::size_t* allowed, std::size_t* all);
__declspec(dllimport) int GetModuleHandleExW(unsigned long flags, const wchar_t* name, HINSTANCE__** module);

__declspec(dllimport) unsigned long FlsAlloc(void (*destroy)(void*));
__declspec(dllimport) void* FlsGetValue(unsigned long slot);
__declspec(dllimport) int FlsSetValue(unsigned long slot, void* value);

__declspec(dllimport) void* CreateFileMappingW(void* file, _SECURITY_ATTRIBUTES* security, unsigned long protection,
                                               unsigned long size_high, unsigned long size_low, const wchar_t* name);
__declspec(dllimport) void* MapViewOfFile(void* mapping, unsigned long access, unsigned long offset_high,
                                          unsigned long offset_low, std::size_t bytes);
__declspec(dllimport) int UnmapViewOfFile(const void* start);
__declspec(dllimport) int VirtualUnlock(void* start, std::size_t bytes);
}
#endif
