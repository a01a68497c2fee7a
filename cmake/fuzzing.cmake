add_library(fuzz_cases OBJECT EXCLUDE_FROM_ALL tests/fuzz/fuzzer.cc tests/fuzz/mutator.cc src/testing/sanitizer_options.cc)
target_link_libraries(fuzz_cases PRIVATE cleave_core)

# The same damaged inputs on every run, for CI.
add_executable(replay EXCLUDE_FROM_ALL tests/fuzz/replay.cc)
target_link_libraries(replay PRIVATE fuzz_cases cleave_core)

# The fuzzer, on GCC's instrumentation and libFuzzer's engine. In other builds the target is there for clang-tidy.
add_executable(fuzzer EXCLUDE_FROM_ALL tests/fuzz/coverage.cc)
target_link_libraries(fuzzer PRIVATE fuzz_cases cleave_core)
if(NOT CLEAVE_FUZZ)
  return()
endif()

file(GLOB engines /usr/lib/llvm-*/lib/clang/*/lib/*/libclang_rt.fuzzer-${CMAKE_SYSTEM_PROCESSOR}.a)
if(NOT engines)
  message(FATAL_ERROR "Fuzzing needs libFuzzer's archive, as from Debian's libclang-rt-14-dev")
endif()
list(POP_BACK engines engine)
target_link_libraries(fuzzer PRIVATE ${engine})

target_compile_options(cleave_core PRIVATE -fsanitize-coverage=trace-pc)
target_link_options(fuzzer PRIVATE LINKER:--wrap=__sanitizer_cov_trace_pc)
set_source_files_properties(tests/fuzz/coverage.cc PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")
