add_executable(run_saved run_saved.cpp)
target_link_libraries(run_saved PRIVATE tensorkiln::runtime)
