# Finds the libraries, and makes ONNX Runtime from the Python environment findable at run time.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
if(NOT CLEAVE_SYSTEM_LIBRARIES)
  execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/deps.py
                  OUTPUT_VARIABLE DEPS OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  list(APPEND CMAKE_PREFIX_PATH ${DEPS})
  # The settings let ccache work with precompiled headers, without preprocessing a file a second time, and let checkouts
  # share their objects.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${DEPS}/bin/ccache sloppiness=pch_defines,time_macros depend_mode=true
                                  base_dir=${PROJECT_SOURCE_DIR})
endif()

# Before glibc 2.34 threads are a library of their own.
find_package(Threads REQUIRED)
link_libraries($<BUILD_INTERFACE:Threads::Threads>)

# Of these only the headers are used.
add_library(plain_headers INTERFACE)
foreach(header hwy/highway.h absl/container/inlined_vector.h xxhash.h onnxruntime_c_api.h)
  string(MAKE_C_IDENTIFIER ${header}_folder folder)
  find_path(${folder} ${header} PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)
  target_include_directories(plain_headers SYSTEM INTERFACE ${${folder}})
endforeach()
if(CLEAVE_ONLY_KERNELS)
  return()
endif()

foreach(package nlohmann_json CLI11 indicators)
  find_package(${package} CONFIG REQUIRED)
endforeach()

# These are linked by their files alone. Their headers lie with the others.
set(plain_names exif miniz png16 pugixml snappy turbojpeg)
if(CLEAVE_SOURCES)
  include(${CMAKE_CURRENT_LIST_DIR}/from_source.cmake)
else()
  foreach(package Protobuf ONNX fmt)
    find_package(${package} CONFIG REQUIRED)
  endforeach()
  set(core_libraries ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
  list(APPEND plain_names re2)
endif()
foreach(name IN LISTS plain_names)
  find_library(${name}_library ${name} REQUIRED)
  list(APPEND core_libraries ${${name}_library})
endforeach()

file(GLOB onnxruntime_library ${Python_SITEARCH}/onnxruntime/capi/libonnxruntime.so.*)
if(onnxruntime_library)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lib/onnxruntime)
  file(CREATE_LINK ${onnxruntime_library} ${PROJECT_BINARY_DIR}/lib/onnxruntime/libonnxruntime.so SYMBOLIC)
endif()
