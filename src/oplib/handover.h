// Tells ThreadSanitizer of an ordering that code outside its sight provides. In other builds it does nothing.
#pragma once

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace cleave::oplib {

// What a thread did before give() happens before what another does after a later take().
class Handover {
 public:
#ifdef __SANITIZE_THREAD__
  void give() { __tsan_release(this); }
  void take() { __tsan_acquire(this); }
#else
  void give() {}
  void take() {}
#endif
};

}  // namespace cleave::oplib
