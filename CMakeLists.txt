cmake_minimum_required(VERSION 3.25)

file(STRINGS include/cleave/version.h version_line REGEX "kVersion")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(cleave VERSION ${version} LANGUAGES CXX)

option(CLEAVE_WERROR "Treat warnings as errors" OFF)
option(CLEAVE_FUZZ "Instrument the code for the fuzzer" OFF)
option(CLEAVE_TESTS "Define the test programs" OFF)
set(CLEAVE_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize")
option(CLEAVE_SYSTEM_LIBRARIES "Fetch nothing, and use the libraries that CMake finds" OFF)
option(CLEAVE_ONLY_KERNELS "Build the kernel library alone" OFF)
set(CLEAVE_SOURCES "" CACHE PATH "For a portable build: the folder of the libraries to build from source")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# A unity file then names no checkout, so ccache shares its object between them.
set(CMAKE_UNITY_BUILD_RELOCATABLE ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN/../lib;$ORIGIN/../lib/cleave;$ORIGIN/lib;$ORIGIN/lib/cleave")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

include(cmake/dependencies.cmake)

# Graph code runs for milliseconds, and -O1 builds it much sooner. Code that touches every weight asks for more.
add_compile_options(-O1 -Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${CLEAVE_WERROR}>:-Werror>)
if(CLEAVE_SANITIZE)
  # Tests are unoptimised, or their build takes three times as long. For the fuzzer that time pays.
  add_compile_options($<$<NOT:$<BOOL:${CLEAVE_FUZZ}>>:-O0> -fsanitize=${CLEAVE_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${CLEAVE_SANITIZE})
endif()
add_compile_definitions(ORT_API_MANUAL_INIT)
add_link_options(LINKER:--as-needed)
include_directories(include src)

# The sources under some folders, without the tests, benchmarks and programs that sit beside them.
function(cleave_sources result)
  list(TRANSFORM ARGN APPEND "/*.cc")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  list(FILTER sources EXCLUDE REGEX "_(test|bench|main)\\.cc$")
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

include(cmake/kernels.cmake)
if(CLEAVE_ONLY_KERNELS)
  return()
endif()

cleave_sources(core_sources src)
list(FILTER core_sources EXCLUDE REGEX "^${PROJECT_SOURCE_DIR}/src/(kernels|oplib|testing)/")
list(FILTER core_sources EXCLUDE REGEX "/src/operators/[^/]+/(adapter|[^/]*kernel)\\.cc$")
cleave_sources(tensor_sources src/tensor)
set_source_files_properties(${tensor_sources} PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
set_source_files_properties(src/targets/cpu/int8_layers.cc src/targets/cpu/embeddings.cc src/quantise/quality.cc
                            src/targets/cpu/byte_weights.cc src/targets/cpu/rotated_layer.cc src/targets/cpu/int4_layers.cc
                            src/quantise/compensation.cc src/quantise/matrix.cc src/operators/linear_blocked/rules.cc
                            src/targets/contrib/rounding.cc
                            PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno;-fno-trapping-math" SKIP_PRECOMPILE_HEADERS ON)
add_library(cleave_core OBJECT ${core_sources})
target_link_libraries(cleave_core PUBLIC ${core_libraries} fmt::fmt nlohmann_json::nlohmann_json plain_headers ${CMAKE_DL_LIBS})
# Parsing these is half the cost of a typical file.
set(common_headers <algorithm> <cmath> <functional> <map> <memory> <optional> <set> <span> <string> <unordered_map>
                   <unordered_set> <variant> <vector> <fmt/base.h>)
target_precompile_headers(cleave_core PRIVATE ${common_headers})
include(cmake/messages.cmake)
include(cmake/unity.cmake)

add_library(cleave SHARED)
target_link_libraries(cleave PRIVATE cleave_core)
target_link_options(cleave PRIVATE LINKER:--no-undefined LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/cleave.map)

# The library starts this program for work that may crash or hang.
add_executable(cleave_worker src/runtime/worker_main.cc)
set_target_properties(cleave_worker PROPERTIES OUTPUT_NAME cleave-worker RUNTIME_OUTPUT_DIRECTORY libexec)
target_link_libraries(cleave_worker PRIVATE cleave fmt::fmt)
# It fetches the models that are named hf:OWNER/NAME.
configure_file(src/compiler/fetch.py libexec/cleave-fetch.py COPYONLY)

# The parsing of options and the reports, which the program and the Python module share.
cleave_sources(command_sources cli)
list(FILTER command_sources EXCLUDE REGEX "/(main|terminal)\\.cc$")
add_library(cleave_commands STATIC ${command_sources})
target_compile_options(cleave_commands PRIVATE -O0)
target_link_libraries(cleave_commands PUBLIC cleave PRIVATE CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)

add_executable(cleave_cli cli/main.cc cli/terminal.cc)
set_target_properties(cleave_cli PROPERTIES OUTPUT_NAME cleave)
target_compile_options(cleave_cli PRIVATE -O0)
target_link_libraries(cleave_cli PRIVATE cleave_commands indicators::indicators)

include(cmake/python.cmake)
include(cmake/install.cmake)

if(CLEAVE_TESTS)
  include(cmake/tests.cmake)
  include(cmake/fuzzing.cmake)
endif()
