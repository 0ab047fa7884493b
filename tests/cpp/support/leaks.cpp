// What the vendors' libraries keep until the process ends is not ours to free.
extern "C" __attribute__((visibility("default"))) const char* __lsan_default_suppressions() {  // NOLINT
  return "leak:libpocl\nleak:libLLVM\nleak:libclang\nleak:libOpenCL\nleak:libnvrtc\nleak:libcuda\n";
}
