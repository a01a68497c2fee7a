// Protobuf's headers poison its arenas, and its library, which is built without the sanitizer, never unpoisons them.
// Short stacks for allocations make the fuzzer much faster.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] const char* __asan_default_options() {
  return "allow_user_poisoning=0 malloc_context_size=4 quarantine_size_mb=32";
}
