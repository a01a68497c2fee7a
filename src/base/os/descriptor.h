// An open file descriptor that closes itself.
#pragma once

namespace cleave::os {

class Descriptor {
 public:
  explicit Descriptor(int descriptor) : descriptor_(descriptor) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(); }

  bool is_open() const { return descriptor_ >= 0; }
  int get() const { return descriptor_; }
  // False if the system reports an error, such as a delayed write that failed.
  bool close();

 private:
  int descriptor_;
};

}  // namespace cleave::os
