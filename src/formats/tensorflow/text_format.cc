#include "formats/tensorflow/text_format.h"

#include <google/protobuf/compiler/parser.h>
#include <google/protobuf/dynamic_message.h>
#include <google/protobuf/text_format.h>

#include <sstream>

#include "base/error.h"

namespace cleave::tensorflow_format {
namespace {

namespace protobuf = google::protobuf;

// The part of TensorFlow's schema that this folder reads. It lives in a pool of its own, so it cannot clash with a
// TensorFlow in the same process. Maps are lists of entries, which is what they are on the wire.
constexpr std::string_view kSchema = R"(
syntax = "proto2";
message CheckpointState { optional bytes model_checkpoint_path = 1; }
message SavedModel { optional int64 saved_model_schema_version = 1; repeated MetaGraphDef meta_graphs = 2; }
message MetaGraphDef {
  message Info { repeated bytes tags = 4; }
  message Saver { optional bytes restore_op_name = 3; }
  message Entry { optional bytes key = 1; optional SignatureDef value = 2; }
  optional Info meta_info_def = 1;
  optional GraphDef graph_def = 2;
  optional Saver saver_def = 3;
  repeated Entry signature_def = 5;
}
message SignatureDef {
  message TensorInfo { optional bytes name = 1; optional DataType dtype = 2; optional TensorShape tensor_shape = 3; }
  message Entry { optional bytes key = 1; optional TensorInfo value = 2; }
  repeated Entry inputs = 1;
  repeated Entry outputs = 2;
}
message GraphDef {
  message Library { repeated FunctionDef function = 1; }
  message Versions { optional int32 producer = 1; }
  repeated NodeDef node = 1;
  optional Library library = 2;
  optional Versions versions = 4;
}
message FunctionDef {
  message Argument { optional bytes name = 1; optional DataType type = 3; }
  message Signature { optional bytes name = 1; repeated Argument input_arg = 2; repeated Argument output_arg = 3; }
  message Entry { optional bytes key = 1; optional bytes value = 2; }
  optional Signature signature = 1;
  repeated NodeDef node_def = 3;
  repeated Entry ret = 4;
  repeated Entry control_ret = 6;
}
message NodeDef {
  message Entry { optional bytes key = 1; optional AttrValue value = 2; }
  optional bytes name = 1;
  optional bytes op = 2;
  repeated bytes input = 3;
  repeated Entry attr = 5;
}
message AttrValue {
  message Function { optional bytes name = 1; }
  message List {
    repeated bytes s = 2;
    repeated int64 i = 3;
    repeated float f = 4;
    repeated bool b = 5;
    repeated DataType type = 6;
    repeated TensorShape shape = 7;
    repeated Tensor tensor = 8;
    repeated Function func = 9;
  }
  optional List list = 1;
  optional bytes s = 2;
  optional int64 i = 3;
  optional float f = 4;
  optional bool b = 5;
  optional DataType type = 6;
  optional TensorShape shape = 7;
  optional Tensor tensor = 8;
  optional Function func = 10;
}
message TensorShape {
  message Dim { optional int64 size = 1; }
  repeated Dim dim = 2;
  optional bool unknown_rank = 3;
}
message Tensor {
  optional DataType dtype = 1;
  optional TensorShape tensor_shape = 2;
  optional bytes tensor_content = 4;
  repeated float float_val = 5 [packed = true];
  repeated double double_val = 6 [packed = true];
  repeated int32 int_val = 7 [packed = true];
  repeated bytes string_val = 8;
  repeated int64 int64_val = 10 [packed = true];
  repeated bool bool_val = 11 [packed = true];
  repeated int32 half_val = 13 [packed = true];
  repeated uint32 uint32_val = 16 [packed = true];
  repeated uint64 uint64_val = 17 [packed = true];
}
)";

// In the order of their numbers, from 0.
constexpr const char* kTypeNames =
    "INVALID FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8 QUINT8 QINT32 BFLOAT16 QINT16 "
    "QUINT16 UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64 FLOAT8_E5M2 FLOAT8_E4M3FN FLOAT8_E4M3FNUZ "
    "FLOAT8_E4M3B11FNUZ FLOAT8_E5M2FNUZ INT4 UINT4 INT2 UINT2";

std::string schema_text() {
  std::string text = std::string(kSchema) + "enum DataType {";
  std::istringstream names(kTypeNames);
  int number = 0;
  for (std::string name; names >> name; ++number) {
    text += format("DT_{0} = {1}; DT_{0}_REF = {2};", name, number, number + 100);
  }
  return text + "}";
}

// Warnings are about the fields that the schema leaves out.
class FirstError final : public protobuf::io::ErrorCollector {
 public:
  void RecordError(int line, protobuf::io::ColumnNumber /*column*/, absl::string_view message) override {
    if (text.empty()) text = format("line {}: {}", line + 1, std::string_view(message.data(), message.size()));
  }

  std::string text;
};

void load_schema(protobuf::DescriptorPool& pool) {
  const std::string text = schema_text();
  protobuf::io::ArrayInputStream stream(text.data(), static_cast<int>(text.size()));
  FirstError error;
  protobuf::io::Tokenizer tokenizer(&stream, &error);
  protobuf::FileDescriptorProto file;
  file.set_name("tensorflow.proto");
  if (!protobuf::compiler::Parser().Parse(&tokenizer, &file) || pool.BuildFile(file) == nullptr) {
    bug("TensorFlow's schema does not parse: {}", error.text);
  }
}

}  // namespace

Bytes text_to_wire(std::string_view text, std::string_view message_name) {
  protobuf::DescriptorPool pool;
  load_schema(pool);
  protobuf::DynamicMessageFactory factory;
  const std::unique_ptr<protobuf::Message> message(
      factory.GetPrototype(pool.FindMessageTypeByName(message_name))->New());

  constexpr int kDeepestNesting = 100;
  FirstError error;
  protobuf::TextFormat::Parser parser;
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(kDeepestNesting);
  parser.RecordErrorsTo(&error);
  if (!parser.ParseFromString({text.data(), text.size()}, message.get())) fail("{}", error.text);
  const std::string wire = message->SerializeAsString();
  return Bytes::copy_of(wire.data(), wire.size());
}

}  // namespace cleave::tensorflow_format
