#include "base/os/descriptor.h"

#include <unistd.h>

#include <utility>

namespace cleave::os {

bool Descriptor::close() { return !is_open() || ::close(std::exchange(descriptor_, -1)) == 0; }

}  // namespace cleave::os
