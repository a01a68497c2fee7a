// The ways in which verification runs a source and a result.
#pragma once

#include "compiler/source.h"
#include "verify/judge.h"

namespace cleave {

// Makes the source's MatMulNBits multiply floats while the optimiser is off, as our kernels do. With packed weights it
// may round its input to 8 bits.
SessionOptions with_exact_blocked_products(const Source& source, SessionOptions session);

// With ONNX Runtime's optimiser off. Weights stay mapped, unless packing them may change what a kernel computes.
SessionOptions unoptimised_session(const Source& source, SessionOptions session);

// With ONNX Runtime's default options, as a user's program has it. Above a gigabyte of weights that the runtime would
// copy, it leaves out the two steps that only copy them into another layout.
SessionOptions default_session(const Source& source, SessionOptions session);

// The source must outlive them.
SourceVariants variants_of(Source& source, const SessionOptions& session);

// `when` is "always" or "never", whatever matrix tiles this CPU has.
SessionOptions with_tiles(SessionOptions session, const char* when);

// Whether ONNX Runtime can afford to unfold operators' bodies, or to widen half-precision weights, in this model.
bool is_small(const Source& source);

// A model that is judged. At least one of its openers is set.
struct Candidate {
  using Opener = std::function<RuntimeSession(const SessionOptions&)>;

  // Null if the CPU cannot run it as it is.
  Opener open;
  // For a model that is meant for a GPU: see Source::open_as_on_a_gpu.
  Opener open_as_on_a_gpu;
  // False runs it in one way only, with the optimiser off.
  bool tries_settings = true;
  // It is also held to the answers of a runtime that lacks the kernel library.
  bool tries_stock_runtime = false;
};

// Every way to run it, the plainest first. `session` has the device, the threads and the time limit, and says whether
// the candidate uses the kernels. `source` is a model of the same size.
std::vector<Way> ways_to_run(const Candidate& candidate, const Source& source, const SessionOptions& session);

}  // namespace cleave
