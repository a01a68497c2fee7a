# One program holds every *_test.cc. `./dev build` leaves it out.
find_package(GTest CONFIG REQUIRED)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS src/*_test.cc)
cleave_sources(harness_sources src/testing)
add_executable(unit_tests EXCLUDE_FROM_ALL ${test_sources} ${harness_sources})
target_compile_options(unit_tests PRIVATE -O0)
# As in unity.cmake. Other folders have few tests, or helpers of the same name.
set_target_properties(unit_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS test_sources harness_sources)
  if(source MATCHES "/src/(operators|passes|rules|testing)/")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${CMAKE_MATCH_1})
  endif()
endforeach()
target_precompile_headers(unit_tests PRIVATE ${common_headers} <gtest/gtest.h>)
# GoogleTest's build wants a newer libstdc++ than the system's. The product never does.
target_link_libraries(unit_tests PRIVATE cleave_core GTest::gtest_main $<$<BOOL:${DEPS}>:${DEPS}/lib/libstdc++.so.6>)
# For the tests of the tiles' emulation and of the threads. All others reach the kernels through ONNX Runtime.
target_sources(unit_tests PRIVATE "$<FILTER:$<TARGET_OBJECTS:kernels_portable>,INCLUDE,/amx/(emulation|micro_kernel)>"
                                  src/kernels/machine_linux.cc src/kernels/scratch.cc src/oplib/pool_size.cc
                                  src/oplib/team.cc)
add_dependencies(unit_tests cleave_ops cleave_worker)
