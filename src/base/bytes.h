// A read-only run of bytes that keeps its storage alive, and files mapped as such.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace cleave {

class Bytes {
 public:
  Bytes() = default;
  Bytes(std::shared_ptr<const void> owner, std::span<const std::byte> view) : owner_(std::move(owner)), view_(view) {}

  static Bytes copy_of(const void* data, size_t size);

  // `fill` receives uninitialised memory, aligned for every element type.
  template <class Fill>
  static Bytes make(size_t size, const Fill& fill) {
    std::shared_ptr<std::byte> storage = allocate(size);
    const std::span<std::byte> view(storage.get(), size);
    fill(view);
    return {std::move(storage), view};
  }

  const std::byte* data() const { return view_.data(); }
  size_t size() const { return view_.size(); }
  std::string_view text() const { return {reinterpret_cast<const char*>(data()), size()}; }
  Bytes slice(size_t offset, size_t size) const { return {owner_, view_.subspan(offset, size)}; }

 private:
  static std::shared_ptr<std::byte> allocate(size_t size);

  std::shared_ptr<const void> owner_;
  std::span<const std::byte> view_;
};

// Holds no file descriptor, so a model may have thousands of data files.
Bytes map_file(const std::string& path);

}  // namespace cleave
