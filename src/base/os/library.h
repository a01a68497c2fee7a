// Shared libraries that are opened at run time.
#pragma once

#include <string>

namespace cleave::os {

// The library stays loaded until the process ends, since its objects may outlive this one.
class SharedLibrary {
 public:
  // A bare name is looked up as the system does. Throws Error with the loader's own message.
  explicit SharedLibrary(const std::string& path);

  // Null if the library has no such function.
  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(find_symbol(name));
  }

  // The file that the loader chose.
  std::string path() const;

 private:
  void* find_symbol(const char* name) const;

  void* handle_;
};

// The shared library or the program that holds this code, with every link resolved.
std::string own_binary_path();

}  // namespace cleave::os
