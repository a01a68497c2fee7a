// TensorBoard's event files.

#include "formats/tensorflow/files.h"
#include "formats/tensorflow/messages.h"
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
  proto::Event version;
  version.set_wall_time(seconds_since_1970);
  version.set_file_version("brain.Event:2");
  proto::Event graph;
  graph.set_wall_time(seconds_since_1970);
  graph.set_graph_def(load_graph(path, options).graph->message().SerializeAsString());
  return record(version.SerializeAsString()) + record(graph.SerializeAsString());
}

}  // namespace cleave::tensorflow_format
