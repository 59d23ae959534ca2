# cmake -B build -DCMAKE_PREFIX_PATH=PATH/TO/acceld && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(scale CXX)
find_package(acceld REQUIRED)
add_executable(scale scale.cc)
target_link_libraries(scale acceld::client)
