// Streams a model to its file. Protobuf would hold every weight, so their fields are framed here.
#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "base/output.h"
#include "formats/common/wire.h"
#include "formats/onnx/data_files.h"
#include "formats/onnx/encoder.h"
#include "formats/onnx/inline_weights.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/protos.h"

namespace cleave::onnx_format {
namespace {

using Sink = std::function<void(std::string_view)>;

constexpr uint64_t kLargestMessage = INT32_MAX;
// Shape inference cannot see into external data, so small tensors stay in the model.
constexpr size_t kSmallestExternal = 1024;
// Large weights start on a page, so that a runtime can map them; the others on a cache line.
constexpr size_t kPageBytes = 4096;
constexpr size_t kLineBytes = 64;
constexpr size_t kSmallestPageAligned = 65536;

void add_entry(onnx::TensorProto& proto, const char* key, const std::string& value) {
  onnx::StringStringEntryProto& entry = *proto.add_external_data();
  entry.set_key(key);
  entry.set_value(value);
}

// An initializer's field, up to the bytes of `payload`, which are evaluated only when they are written.
struct Initializer {
  std::string head;
  std::optional<Tensor> payload;

  uint64_t size() const { return head.size() + (payload ? payload->byte_size() : 0); }
};

Initializer whole_initializer(const onnx::TensorProto& proto) {
  const std::string message = proto.SerializeAsString();
  return {field_header(kGraphInitializer, message.size()) + message};
}

Initializer inline_initializer(const Weight& weight) {
  onnx::TensorProto proto;
  if (weight.tensor.dtype() == DType::kString) {
    write_tensor(weight.tensor, weight.name, proto);
    return whole_initializer(proto);
  }
  describe_tensor(weight.tensor, weight.name, proto);
  const size_t bytes = weight.tensor.byte_size();
  const std::string start = proto.SerializeAsString() + field_header(kTensorRawData, bytes);
  return {field_header(kGraphInitializer, start.size() + bytes) + start, weight.tensor};
}

class Writer {
 public:
  Writer(const Model& model, WriteOptions options)
      : options_(std::move(options)), proto_(*google::protobuf::Arena::Create<onnx::ModelProto>(&arena_)) {
    weights_ = encode(model, proto_);
    for (const Weight& weight : weights_) {
      initializers_.push_back(inline_initializer(weight));
      weight_bytes_ += weight.tensor.byte_size();
    }
  }

  bool wants_data_file() const {
    const bool has_large_weight = std::ranges::any_of(weights_, is_external);
    return has_large_weight && (!proto_.functions().empty() || total_size() > kLargestMessage);
  }

  void write_data_file(const std::string& path) {
    FileWriter file(path);
    std::map<size_t, onnx::TensorProto> protos;
    uint64_t hash = 0;
    for (size_t i = 0; i < weights_.size(); ++i) {
      const Weight& weight = weights_[i];
      if (!is_external(weight)) continue;
      file.pad_to_multiple_of(weight.tensor.byte_size() >= kSmallestPageAligned ? kPageBytes : kLineBytes);
      onnx::TensorProto& proto = protos[i];
      describe_tensor(weight.tensor, weight.name, proto);
      proto.set_data_location(onnx::TensorProto::EXTERNAL);
      add_entry(proto, "location", file_name_of(path));
      add_entry(proto, "offset", std::to_string(file.size()));
      add_entry(proto, "length", std::to_string(weight.tensor.byte_size()));
      write_payload(weight.tensor, [&](std::string_view bytes) {
        hash = hash_combine(hash, hash_bytes(bytes));
        file.write(bytes);
      });
    }
    const std::string checksum = format("{}{:016x}", kChecksumPrefix, hash);
    file.write(checksum);
    file.finish();
    for (auto& [index, proto] : protos) {
      add_entry(proto, "checksum", checksum);
      initializers_[index] = whole_initializer(proto);
    }
  }

  void write_model(const Sink& sink) {
    if (total_size() > kLargestMessage)
      fail("the model takes {} bytes, more than one ONNX file can hold", total_size());
    const std::string graph = proto_.graph().SerializeAsString();
    proto_.clear_graph();
    // The opsets go last, as protobuf would put them: a file that is cut short then lacks them, and is noticed.
    onnx::ModelProto tail;
    *tail.mutable_opset_import() = proto_.opset_import();
    proto_.clear_opset_import();

    sink(proto_.SerializeAsString());
    sink(field_header(kModelGraph, graph.size() + initializers_size()));
    sink(graph);
    for (const Initializer& initializer : initializers_) {
      sink(initializer.head);
      if (initializer.payload) write_payload(*initializer.payload, sink);
    }
    sink(tail.SerializeAsString());
  }

 private:
  static bool is_external(const Weight& weight) {
    return weight.tensor.byte_size() >= kSmallestExternal && weight.tensor.dtype() != DType::kString;
  }

  uint64_t initializers_size() const {
    uint64_t size = 0;
    for (const Initializer& initializer : initializers_) size += initializer.size();
    return size;
  }

  uint64_t total_size() const {
    constexpr uint64_t kFramingBytes = 16;
    return proto_.ByteSizeLong() + initializers_size() + kFramingBytes;
  }

  void write_payload(const Tensor& tensor, const Sink& sink) {
    sink(tensor.bytes().text());
    written_bytes_ += tensor.byte_size();
    if (options_.progress && !tensor.is_small()) {
      options_.progress(static_cast<double>(written_bytes_) / static_cast<double>(weight_bytes_));
    }
  }

  WriteOptions options_;
  google::protobuf::Arena arena_;
  onnx::ModelProto& proto_;
  std::vector<Weight> weights_;
  std::vector<Initializer> initializers_;
  uint64_t weight_bytes_ = 0;
  uint64_t written_bytes_ = 0;
};

}  // namespace

void write_file(const Model& model, const std::string& path, const WriteOptions& options) {
  Writer writer(model, options);
  if (writer.wants_data_file())
    writer.write_data_file(options.data_file.empty() ? path + ".data" : folder_of(path) + "/" + options.data_file);
  FileWriter file(path);
  writer.write_model([&](std::string_view bytes) { file.write(bytes); });
  file.finish();
}

std::string write_bytes(const Model& model) {
  std::string out;
  Writer(model, {}).write_model([&](std::string_view bytes) { out += bytes; });
  return out;
}

}  // namespace cleave::onnx_format
