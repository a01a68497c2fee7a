// The terminal's side of long work: a progress line, and Ctrl-C.
#pragma once

#include <memory>

#include "cleave/progress.h"

namespace cleave::cli {

// One line on standard error, if that is a terminal. It is erased when this object ends.
class ProgressLine {
 public:
  explicit ProgressLine(bool quiet);
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  // Empty if nothing is shown.
  Progress callback();

 private:
  struct Bar;
  std::unique_ptr<Bar> bar_;
};

// Makes an interrupt remove unfinished output before it ends the program. Call it before any thread starts.
void clean_up_on_interrupt();

}  // namespace cleave::cli
