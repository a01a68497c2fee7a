#include "base/os/library.h"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>

#include "base/error.h"

namespace cleave::os {

SharedLibrary::SharedLibrary(const std::string& path) : handle_(::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) throw Error(::dlerror());
}

void* SharedLibrary::find_symbol(const char* name) const { return ::dlsym(handle_, name); }

std::string SharedLibrary::path() const {
  link_map* entry = nullptr;
  if (::dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&entry)) != 0) throw Error(::dlerror());
  return entry->l_name;
}

std::string own_binary_path() {
  Dl_info info{};
  void* entry = nullptr;
  if (::dladdr1(reinterpret_cast<void*>(&own_binary_path), &info, &entry, RTLD_DL_LINKMAP) == 0)
    bug("the loader does not know our own code");
  // The loader's entry for the program itself has no name.
  const char* name = static_cast<link_map*>(entry)->l_name;
  std::error_code ignored;
  return std::filesystem::canonical(*name != '\0' ? name : "/proc/self/exe", ignored);
}

}  // namespace cleave::os
