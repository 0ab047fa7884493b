# A project of its own, which uses an installed Tensorkiln. docs/deploying.md shows how to build it.
cmake_minimum_required(VERSION 3.25)
project(deploy LANGUAGES C CXX)

find_package(tensorkiln 0.1 REQUIRED)

add_executable(run_c run.c)
target_link_libraries(run_c PRIVATE tensorkiln::runtime)

add_executable(run_cpp run.cpp)
target_link_libraries(run_cpp PRIVATE tensorkiln::runtime)

# The same program with the compiler, which also opens files that were saved for another CPU or release.
if(TARGET tensorkiln::tensorkiln)
  add_executable(run_with_compiler run.c)
  target_link_libraries(run_with_compiler PRIVATE tensorkiln::tensorkiln)
endif()
