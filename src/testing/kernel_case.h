// Checks the kernel library against the function bodies that define its operators.
//
//   const KernelCase c{"g (f32[N,5] x) => (y) { y = ai.cleave.Linear<channels=3>(x, f32[1,5,16]{...}) }"};
//   c.matches_body({{"N", 7}});
//   c.with("channels=3", "channels=16").matches_body({{"N", 1}});
#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <source_location>
#include <string>

#include "ir/named_attributes.h"
#include "rewrite/rule.h"
#include "verify/feeds.h"

namespace cleave::testing {

// The library's tests spell attributes as a file would, since they give it wrong ones too.
using Attributes = NamedAttributes;

using SessionEntries = decltype(SessionOptions::config);

// The names that CLEAVE_ISA takes, of the instruction sets that this machine has.
const std::vector<std::string>& instruction_sets();
// A session with the kernel library, held to one instruction set. `entries` are the session's, such as ai.cleave.tiles.
RuntimeSession open_with_kernels(const std::string& model, const std::string& instruction_set, int threads,
                                 const SessionEntries& entries = {});

class KernelCase {
 public:
  using Place = std::source_location;

  explicit KernelCase(std::string graph) : graph_(std::move(graph)) {}

  // A copy with every `from` in the graph's text replaced. It is an error if there is none.
  [[nodiscard]] KernelCase with(std::string_view from, std::string_view to) const;
  // A copy that allows this error, relative to the output's size, in place of a few dozen rounding steps.
  [[nodiscard]] KernelCase within(double tolerance) const;
  // A copy in which these inputs are fixed. The others stay signed noise.
  [[nodiscard]] KernelCase given(Feed inputs) const;
  // A copy whose nodes take the tiles at any size, which are emulated but for the instruction set amx. It fails unless
  // they really run, and unless the emulation gives the hardware's bits.
  [[nodiscard]] KernelCase on_tiles() const;
  // The same for numbers that the tiles must leave to float products.
  [[nodiscard]] KernelCase off_tiles() const;
  // A copy whose products are paired at any size. It fails unless they really are.
  [[nodiscard]] KernelCase paired() const;
  // The same for numbers that must be left to plain products, whose bits it then requires.
  [[nodiscard]] KernelCase not_paired() const;
  // A copy whose graph these rules must first change.
  [[nodiscard]] KernelCase rewritten_by(Rules rules) const;

  // What the kernels give on the best instruction set, with pairs if they are offered.
  Tensor first_output(const Feed& feed) const;
  // On every instruction set, at these sizes and at several scales, the kernels give what the bodies give.
  void matches_body(const Sizes& sizes = {}, Place place = Place::current()) const;

 private:
  SessionEntries entries() const;
  std::string first_mismatch(const Sizes& sizes) const;

  std::string graph_;
  double tolerance_ = 4e-6;
  Feed given_;
  Rules rules_;
  bool offers_tiles_ = false;
  bool needs_tiles_ = false;
  // Empty unless pairs are offered.
  std::optional<bool> is_paired_;
};

}  // namespace cleave::testing
