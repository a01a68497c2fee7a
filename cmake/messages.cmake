# The classes of TensorFlow's messages, which protoc generates.
set(generated ${PROJECT_BINARY_DIR}/generated)
set(messages formats/tensorflow/messages)
file(MAKE_DIRECTORY ${generated})
add_custom_command(OUTPUT ${generated}/${messages}.pb.cc ${generated}/${messages}.pb.h
                   COMMAND protobuf::protoc --proto_path=${PROJECT_SOURCE_DIR}/src --cpp_out=${generated} ${messages}.proto
                   DEPENDS src/${messages}.proto VERBATIM)
add_custom_target(generated_sources DEPENDS ${generated}/${messages}.pb.cc)
add_dependencies(cleave_core generated_sources)
target_sources(cleave_core PRIVATE ${generated}/${messages}.pb.cc)
target_include_directories(cleave_core SYSTEM PRIVATE ${generated})
set_source_files_properties(src/${messages}_test.cc PROPERTIES COMPILE_OPTIONS "-isystem;${generated}")
