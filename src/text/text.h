// Graphs as text, for tests and --print-after. The form is described in docs/architecture.md.
//
//   g (f32[B,T,40] x, f32[40] gain) => (y) {
//     w    = f32[40,8]{...}
//     mean = ReduceMean<keepdims=1>(x, [2])
//     sum  = Add(mean, 1e-5)
//     y    = MatMul(sum, w)
//   }
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <unordered_set>

#include "ir/model.h"

namespace cleave {

struct ParsedModel {
  std::unique_ptr<Model> model;
  // The constants whose elements were left out: `{...}` gives seeded signed noise, and `{+...}` positive.
  std::unordered_set<const Value*> elided;
};

// Throws Error with the line number. Nodes are named after their first output; dead ones are dropped.
ParsedModel parse_model(std::string_view text, int opset, std::shared_ptr<const Schemas> schemas);

// Leaves out attributes that have their default value, and the elements of large constants.
std::string print_graph(const Graph& graph);
std::string print_attribute(const Attribute& attribute);
std::string print_tensor(const Tensor& tensor);

}  // namespace cleave
