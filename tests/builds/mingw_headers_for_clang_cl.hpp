// Lets MinGW's headers stand in for Microsoft's, under a clang that targets Microsoft's ABI.
#pragma clang system_header

#define __MINGW32__ 1
#define __MINGW64__ 1
#include <_mingw.h>
#define __MINGW_IMPORT extern __declspec(dllimport)

// Both MinGW and clang have these.
#define __INTRINSIC_DEFINED___stosw
#define __INTRINSIC_DEFINED___stosd
#define __INTRINSIC_DEFINED___stosq
#define __INTRINSIC_DEFINED___movsb
#define __INTRINSIC_DEFINED___movsw
#define __INTRINSIC_DEFINED___movsd
#define __INTRINSIC_DEFINED___movsq
#define _setjmp mingws_setjmp
#include <setjmp.h>
#undef _setjmp
#include <intrin.h>
