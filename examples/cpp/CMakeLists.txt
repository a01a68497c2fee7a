# cmake -S . -B build -DCMAKE_PREFIX_PATH=<cleave's install prefix, or the Python package's folder>
cmake_minimum_required(VERSION 3.25)
project(decode LANGUAGES CXX)

find_package(cleave 0.1 REQUIRED)
add_executable(decode decode.cc)
target_link_libraries(decode PRIVATE cleave::cleave)
