# For a portable wheel: builds the C++ libraries of sources.txt, which CLEAVE_SOURCES holds unpacked, as static ones.
# Their prebuilt forms need a newer libstdc++ than old systems have, and would share their symbols with TensorFlow's.
enable_language(C)
set(abseil_source ${CLEAVE_SOURCES}/grpcio_tools/third_party/abseil-cpp)
set(protobuf_SOURCE_DIR ${CLEAVE_SOURCES}/grpcio_tools/third_party/protobuf)
set(re2_source ${CLEAVE_SOURCES}/grpcio/third_party/re2)

function(add_foreign_library name folder)
  add_library(${name} STATIC ${ARGN})
  target_include_directories(${name} SYSTEM PUBLIC ${folder})
  target_compile_options(${name} PRIVATE -O2 -w)
  target_compile_definitions(${name} PUBLIC NDEBUG)
endfunction()

file(GLOB_RECURSE sources ${abseil_source}/absl/*.cc)
list(FILTER sources EXCLUDE REGEX "/absl/(flags|random)/|/absl/.*(test|benchmark|fuzz|mock|matchers|_win\\.|print_hash|flags\\.)")
add_foreign_library(abseil ${abseil_source} ${sources})

include(${protobuf_SOURCE_DIR}/src/file_lists.cmake)
set(utf8_source ${protobuf_SOURCE_DIR}/third_party/utf8_range)
add_foreign_library(libprotobuf "${protobuf_SOURCE_DIR}/src;${utf8_source}" ${libprotobuf_srcs} ${utf8_source}/utf8_range.c)
target_link_libraries(libprotobuf PUBLIC abseil)
# It is the same release as the sources.
add_executable(protobuf::protoc IMPORTED)
set_target_properties(protobuf::protoc PROPERTIES IMPORTED_LOCATION ${DEPS}/bin/protoc)

file(GLOB sources ${re2_source}/re2/*.cc)
add_foreign_library(re2 ${re2_source} ${sources} ${re2_source}/util/rune.cc ${re2_source}/util/strutil.cc)

set(onnx_source ${CLEAVE_SOURCES}/onnx)
set(onnx_messages ${PROJECT_BINARY_DIR}/onnx_messages)
set(protos onnx/onnx-ml.proto onnx/onnx-operators-ml.proto onnx/onnx-data.proto)
list(TRANSFORM protos REPLACE "(.*)\\.proto" "${onnx_messages}/\\1.pb.cc" OUTPUT_VARIABLE messages)
file(MAKE_DIRECTORY ${onnx_messages}/onnx)
add_custom_command(OUTPUT ${messages}
                   COMMAND ${Python_EXECUTABLE} ${onnx_source}/onnx/gen_proto.py --package onnx --output onnx --ml
                   COMMAND protobuf::protoc --proto_path=. --cpp_out=. ${protos}
                   WORKING_DIRECTORY ${onnx_messages} VERBATIM)
file(GLOB_RECURSE sources ${onnx_source}/onnx/*.cc)
list(FILTER sources EXCLUDE REGEX "/onnx/(test/|cpp2py_export)")
add_foreign_library(onnx "${onnx_source};${onnx_messages}" ${sources} ${messages})
# Nearly all of it lists the operators' schemas, once.
target_compile_options(onnx PRIVATE -Os)
target_compile_definitions(onnx PUBLIC ONNX_ML=1 ONNX_NAMESPACE=onnx PRIVATE __ONNX_NO_DOC_STRINGS)
target_precompile_headers(onnx PRIVATE <onnx/defs/schema.h>)
target_link_libraries(onnx PUBLIC libprotobuf)

add_library(fmt::fmt INTERFACE IMPORTED)
set_target_properties(fmt::fmt PROPERTIES INTERFACE_COMPILE_DEFINITIONS FMT_HEADER_ONLY INTERFACE_LINK_LIBRARIES plain_headers)
set(core_libraries onnx re2)
