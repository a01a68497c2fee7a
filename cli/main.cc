#include <cstdio>
#include "cleave/compile.h"
int main(int argc, char** argv) {
  cleave::CompileOptions o;
  for (int i = 3; i + 1 < argc; ++i) {
    std::string a = argv[i];
    if (a == "-o") o.output = argv[i + 1];
    if (a == "--target" && std::string(argv[i + 1]) == "onnx") o.target = cleave::Target::kOnnx;
    if (a == "--print-after") o.print_after.push_back(argv[i + 1]);
  }
  try {
    cleave::compile(argv[2], o);
  } catch (const std::exception& e) {
    std::fprintf(stderr, "%s\n", e.what());
    return 1;
  }
}
