#include "formats/tensorflow/messages.h"

#include <gtest/gtest.h>

namespace cleave::tensorflow_format {
namespace {

Bytes serialised(const google::protobuf::Message& message) {
  const std::string wire = message.SerializeAsString();
  return Bytes::copy_of(wire.data(), wire.size());
}

bool lies_within(const Bytes& part, const Bytes& whole) {
  return part.data() >= whole.data() && part.data() + part.size() <= whole.data() + whole.size();
}

TEST(TensorFlowMessages, WeightsAreViewsOfTheFile) {
  proto::GraphDef written;
  for (const int64_t count : {1000, 3, 100'000, 1000}) {
    const Tensor weight = Tensor::of_ints(DType::kI32, {count}, iota(0, count));
    *add_attribute(*written.add_node(), "value").mutable_tensor() = write_tensor(weight);
  }
  const Bytes file = serialised(written);
  proto::GraphDef graph;
  parse_binary(file, graph);
  ASSERT_EQ(graph.node_size(), 4);
  for (const proto::NodeDef& node : graph.node()) {
    const Tensor weight = read_tensor(node.attr(0).value().tensor());
    EXPECT_EQ(weight.to_ints(), iota(0, weight.count()));
    EXPECT_EQ(lies_within(weight.bytes(), file), weight.count() > 3);
  }
}

TEST(TensorFlowMessages, AShortListRepeatsItsLastElement) {
  proto::Tensor tensor;
  parse_text("dtype: DT_INT8 tensor_shape { dim { size: 4 } } int_val: [-1, 7] version_number: 0", tensor);
  EXPECT_EQ(read_tensor(tensor).to_ints(), (Ints{-1, 7, 7, 7}));
}

}  // namespace
}  // namespace cleave::tensorflow_format
