// TensorBoard's event files.

#include "formats/tensorflow/files.h"
#include "formats/tensorflow/table.h"
#include "formats/tensorflow/tensorflow.h"

namespace cleave::tensorflow_format {
namespace {

template <class Number>
std::string bytes_of(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

// Its length and its contents, each followed by a checksum.
std::string record(const std::string& contents) {
  const std::string length = bytes_of<uint64_t>(contents.size());
  return length + bytes_of(masked_checksum(length)) + contents + bytes_of(masked_checksum(contents));
}

}  // namespace

std::string graph_as_events(const std::string& path, const SourceOptions& options, double seconds_since_1970) {
  enum EventField : uint8_t { kWallTime = 1, kFileVersion = 3, kGraphDef = 4 };
  const SavedGraph saved = load_graph(path, options);
  const std::string time = fixed_field(kWallTime, seconds_since_1970);
  return record(time + bytes_field(kFileVersion, "brain.Event:2")) +
         record(time + bytes_field(kGraphDef, saved.graph->message().encoded().text()));
}

}  // namespace cleave::tensorflow_format
