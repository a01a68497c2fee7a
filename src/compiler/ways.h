// The ways in which verification runs a source and a result.
#pragma once

#include "compiler/source.h"
#include "verify/judge.h"

namespace cleave {

// With ONNX Runtime's optimiser off. Weights stay mapped, unless packing them may change what a kernel computes.
SessionOptions unoptimised_session(const Source& source, SessionOptions session);

// With ONNX Runtime's default options, as a user's program has it. Above a gigabyte of weights that the runtime would
// copy, it leaves out the two steps that only copy them into another layout.
SessionOptions default_session(const Source& source, SessionOptions session);

// The source must outlive them.
SourceVariants variants_of(Source& source, const SessionOptions& session);

// A file that uses the kernels may meet a CPU with matrix tiles and one without, whichever kind this one is.
void add_ways_of_other_cpus(const Source& source, SessionOptions session,
                            const std::function<Open(const SessionOptions&)>& opener, std::vector<Way>& ways);

struct ResultFile {
  std::string path;
  bool uses_kernels = false;
  Target target = Target::kCpu;
  Precision precision = Precision::kFp32;
};

// `session` has the threads and the time limit.
std::vector<Way> ways_to_run(const ResultFile& result, const Source& source, const SessionOptions& session);

}  // namespace cleave
