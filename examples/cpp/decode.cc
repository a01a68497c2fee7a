// Compiles the example decoder, runs it, and scales its picture to a thumbnail.
//
//   decode decoder.onnx fast.onnx
#include <cleave/compile.h>
#include <cleave/ops.h>
#include <cleave/session.h>

#include <iostream>

int main(int count, char** words) {
  if (count != 3) {
    std::cerr << "usage: decode MODEL OUT\n";
    return 2;
  }
  try {
    const cleave::CompileReport report = cleave::compile(words[1], {.output = words[2]});
    const cleave::Session session(report.output);
    const auto latent = cleave::Array::of(std::vector(size_t{4} * 16 * 16, 0.5F), {1, 4, 16, 16});
    const cleave::Arrays outputs = session.run({{session.inputs().front().name, latent}});
    const cleave::Array thumbnail =
        cleave::ops::interpolate(outputs.begin()->second, {.size = {8, 8}, .mode = "bilinear", .antialias = true});
    std::cout << thumbnail.size() << " values, the first " << thumbnail.elements<float>().front() << "\n";
    return 0;
  } catch (const cleave::Error& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
