// The tokeniser of a folder for onnxruntime-genai, which that library runs.
#pragma once

#include <memory>
#include <string>

#include "base/ints.h"
#include "base/os/library.h"

namespace cleave {

class Tokeniser {
 public:
  // Throws Error with advice if onnxruntime-genai is not installed, or with its message if it refuses the folder.
  explicit Tokeniser(const std::string& folder);

  // With the special tokens that the model wants around a text. The text has no null character.
  Ints encode(const std::string& text) const;

 private:
  template <class Result, class... Arguments>
  Result call(const char* name, Arguments... arguments) const;
  // For a function that returns null, or else a failure.
  template <class... Arguments>
  void attempt(const char* name, Arguments... arguments) const;

  os::SharedLibrary library_;
  std::shared_ptr<void> handle_;
};

}  // namespace cleave
