// Streams a model to its file. Protobuf would hold every weight, so their fields are framed here.
#include <algorithm>
#include <deque>
#include <filesystem>
#include <map>

#include "base/error.h"
#include "base/hash.h"
#include "base/output.h"
#include "formats/common/wire.h"
#include "formats/onnx/chains.h"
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

class DataFile {
 public:
  // To find equal weights it keeps them all, so they should be views of files.
  DataFile(const std::string& path, bool merges_equals)
      : name_(file_name_of(path)), file_(path), merges_equals_(merges_equals) {}

  const std::string& name() const { return name_; }

  bool has_room_for(uint64_t bytes, uint64_t largest_file) const {
    // One page holds the padding before the weight, and another the checksum.
    return file_.size() + bytes + 2 * kPageBytes <= largest_file;
  }

  // Returns its offset.
  uint64_t add(const Bytes& weight) {
    const uint64_t hash = hash_bytes(weight.text());
    const auto equal = stored_.find(hash);
    if (equal != stored_.end() && equal->second.first.text() == weight.text()) return equal->second.second;
    file_.pad_to_multiple_of(weight.size() >= kSmallestPageAligned ? kPageBytes : kLineBytes);
    const uint64_t offset = file_.size();
    file_.write(weight.text());
    hash_ = hash_combine(hash_, hash);
    if (merges_equals_) stored_.emplace(hash, std::pair(weight, offset));
    return offset;
  }

  // Returns the checksum.
  std::string finish() {
    std::string checksum = format("{}{:016x}", kChecksumPrefix, hash_);
    file_.write(checksum);
    file_.finish();
    return checksum;
  }

 private:
  std::string name_;
  FileWriter file_;
  bool merges_equals_;
  uint64_t hash_ = 0;
  std::map<uint64_t, std::pair<Bytes, uint64_t>> stored_;
};

class Writer {
 public:
  Writer(const Model& model, WriteOptions options)
      : options_(std::move(options)), proto_(*google::protobuf::Arena::Create<onnx::ModelProto>(&arena_)) {
    weights_ = encode(model, proto_, options_.makes_chains);
    if (options_.omits_bodies) remove_if(*proto_.mutable_functions(), std::not_fn(is_chain));
    for (const Weight& weight : weights_) {
      initializers_.push_back(inline_initializer(weight));
      weight_bytes_ += weight.tensor.byte_size();
    }
  }

  bool wants_data_file() const {
    if (options_.weights == WeightPlace::kInside || std::ranges::none_of(weights_, is_external)) return false;
    return options_.weights == WeightPlace::kBeside || !proto_.functions().empty() ||
           total_size() > std::min(kLargestMessage, options_.data_file.largest_file);
  }

  // Returns false if some weights are left, for which the file has no room.
  bool move_weights_to(DataFile& file) {
    const uint64_t largest_file = options_.data_file.largest_file;
    const size_t moved_before = external_.size();
    for (size_t i = 0; i < weights_.size(); ++i) {
      const Weight& weight = weights_[i];
      if (!is_external(weight) || external_.contains(i)) continue;
      if (!file.has_room_for(weight.tensor.byte_size(), largest_file)) {
        if (external_.size() > moved_before) return false;
        fail("the weight \"{}\" takes {} bytes, and no file may have more than {}", weight.name,
             weight.tensor.byte_size(), largest_file);
      }
      onnx::TensorProto& proto = external_[i];
      describe_tensor(weight.tensor, weight.name, proto);
      proto.set_data_location(onnx::TensorProto::EXTERNAL);
      add_entry(proto, "location", file.name());
      add_entry(proto, "offset", std::to_string(file.add(weight.tensor.bytes())));
      add_entry(proto, "length", std::to_string(weight.tensor.byte_size()));
      note_written(weight.tensor);
    }
    return true;
  }

  // For the weights that have been moved since the last call: the checksum of their file.
  void record_checksum(const std::string& checksum) {
    for (auto& [index, proto] : external_) {
      if (!initializers_[index].payload) continue;
      add_entry(proto, "checksum", checksum);
      initializers_[index] = whole_initializer(proto);
    }
  }

  void write_root(const std::string& path) {
    FileWriter file(path);
    write_model([&](std::string_view bytes) { file.write(bytes); });
    file.finish();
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
      if (!initializer.payload) continue;
      sink(initializer.payload->bytes().text());
      note_written(*initializer.payload);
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

  void note_written(const Tensor& tensor) {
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
  std::map<size_t, onnx::TensorProto> external_;
  uint64_t weight_bytes_ = 0;
  uint64_t written_bytes_ = 0;
};

}  // namespace

void write_file(const Model& model, const std::string& path, const WriteOptions& options) {
  Writer writer(model, options);
  const std::string& name = options.data_file.name;
  const std::string first = name.empty() ? path + ".data" : folder_of(path) + "/" + name;
  bool is_complete = !writer.wants_data_file();
  for (int piece = 0; !is_complete; ++piece) {
    DataFile data(piece == 0 ? first : format("{}_{}", first, piece), /*merges_equals=*/false);
    is_complete = writer.move_weights_to(data);
    writer.record_checksum(data.finish());
  }
  writer.write_root(path);
}

void write_with_shared_weights(const std::vector<SharingModel>& models, const std::string& data_path) {
  DataFile data(data_path, /*merges_equals=*/true);
  std::deque<Writer> writers;
  for (const SharingModel& part : models)
    writers.emplace_back(*part.model, WriteOptions{.omits_bodies = part.omits_bodies, .makes_chains = true})
        .move_weights_to(data);
  const std::string checksum = data.finish();
  for (size_t i = 0; i < writers.size(); ++i) {
    writers[i].record_checksum(checksum);
    writers[i].write_root(models[i].path);
  }
}

void remove_bodies(const std::string& path) {
  const Bytes whole = map_file(path);
  // The mapping keeps the contents.
  std::filesystem::remove(path);
  FileWriter file(path);
  for (WireReader fields(whole.text()); !fields.is_done();) {
    const WireField field = fields.take_field();
    if (field.number == onnx::ModelProto::kFunctionsFieldNumber) {
      onnx::FunctionProto function;
      if (!function.ParseFromString(field.payload)) bug("a function of {} does not parse", path);
      if (!is_chain(function)) continue;
    }
    file.write(field.whole);
  }
  file.finish();
}

std::string write_bytes(const Model& model) {
  std::string out;
  Writer(model, {}).write_model([&](std::string_view bytes) { out += bytes; });
  return out;
}

}  // namespace cleave::onnx_format
