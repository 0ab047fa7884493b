// Runs a saved model of one float32 vector on the numbers 1 to 4: run_cpp MODEL.kiln [EXTENSION.so]
#include <tensorkiln/tensorkiln.h>

#include <cstdio>

int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) {
    std::fputs("usage: run_cpp MODEL.kiln [EXTENSION.so]\n", stderr);
    return 2;
  }
  try {
    if (argc == 3) tk::load_extension(argv[2]);
    const tk::Program program = tk::load(argv[1], {.threads = 1});
    const float numbers[] = {1, 2, 3, 4};
    for (const auto& [name, tensor] : program(tk::from_blob(numbers, {4}, tk::float32))) {
      std::printf("%s = %s\n", name.c_str(), tensor.str().c_str());
    }
  } catch (const tk::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
