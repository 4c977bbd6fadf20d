# variants_bench: the frame in cases.cpp, and one <family>_cases.cpp for each family. compare_forms.py runs it.
file(GLOB sources CONFIGURE_DEPENDS *.cpp ../support/*.cpp)
add_executable(variants_bench ${sources})
target_include_directories(variants_bench PRIVATE ..)
target_compile_options(variants_bench PRIVATE -ffp-contract=fast)
target_link_libraries(variants_bench PRIVATE attile::compiled benchmark::benchmark)
