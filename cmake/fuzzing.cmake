# The fuzzer, on GCC's instrumentation and libFuzzer's engine. Without sanitizers the target is there for clang-tidy.
add_executable(fuzzer EXCLUDE_FROM_ALL tests/fuzz/fuzzer.cc tests/fuzz/mutator.cc tests/fuzz/coverage.cc)
target_link_libraries(fuzzer PRIVATE cleave_core)
if(NOT CLEAVE_SANITIZE MATCHES address)
  return()
endif()

file(GLOB engines /usr/lib/llvm-*/lib/clang/*/lib/*/libclang_rt.fuzzer-${CMAKE_SYSTEM_PROCESSOR}.a)
list(POP_BACK engines engine)
target_link_libraries(fuzzer PRIVATE ${engine})

target_compile_options(cleave_core PRIVATE -fsanitize-coverage=trace-pc)
target_link_options(cleave_core INTERFACE LINKER:--wrap=__sanitizer_cov_trace_pc)
target_sources(unit_tests PRIVATE tests/fuzz/coverage.cc)
set_source_files_properties(tests/fuzz/coverage.cc PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all" SKIP_PRECOMPILE_HEADERS ON)
