# Fetches the libraries of deps.txt, and makes ONNX Runtime from the Python environment findable at run time.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/deps.py
                OUTPUT_VARIABLE DEPS OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
list(PREPEND CMAKE_PREFIX_PATH ${DEPS})

foreach(package Protobuf ONNX fmt miniz pugixml nlohmann_json CLI11 indicators)
  find_package(${package} CONFIG REQUIRED)
endforeach()

# These are linked by their files alone. Their headers are in the folder that all share.
foreach(name exif png16 re2 snappy turbojpeg)
  find_library(${name}_library ${name} PATHS ${DEPS}/lib NO_DEFAULT_PATH REQUIRED)
  list(APPEND plain_libraries ${${name}_library})
endforeach()

add_library(onnxruntime_headers INTERFACE)
target_include_directories(onnxruntime_headers SYSTEM INTERFACE ${DEPS}/include ${DEPS}/include/onnxruntime/core/session)

# The settings let ccache work with precompiled headers, without preprocessing a file a second time, and let checkouts
# share their objects.
set(CMAKE_CXX_COMPILER_LAUNCHER ${DEPS}/bin/ccache sloppiness=pch_defines,time_macros depend_mode=true
                                base_dir=${PROJECT_SOURCE_DIR})

file(GLOB onnxruntime_library ${Python_SITEARCH}/onnxruntime/capi/libonnxruntime.so.*)
if(onnxruntime_library)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lib/onnxruntime)
  file(CREATE_LINK ${onnxruntime_library} ${PROJECT_BINARY_DIR}/lib/onnxruntime/libonnxruntime.so SYMBOLIC)
endif()
