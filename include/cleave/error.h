// The exceptions that cleave throws.
#pragma once

#include <stdexcept>

#define CLEAVE_API __attribute__((visibility("default")))

namespace cleave {

// The input is bad or unsupported. The program exits with status 1.
class CLEAVE_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// An option is malformed, or contradicts another. Status 2.
class CLEAVE_API UsageError : public Error {
 public:
  using Error::Error;
};

// The compiled model's outputs differ from the source's, so nothing was written. Status 3.
class CLEAVE_API MismatchError : public Error {
 public:
  using Error::Error;
};

// An invariant broke: a bug in cleave. Status 70.
class CLEAVE_API InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

}  // namespace cleave
