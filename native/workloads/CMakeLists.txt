# What `pudica bench --under` runs under a launcher, and what drives it from outside.
add_executable(bench-keeper keeper.c)
add_executable(bench-sweep sweep.c address.c)
add_executable(bench-generator generator.c open_loop.c resp.c records.c events.c address.c)
target_link_libraries(bench-generator PRIVATE m)
install(TARGETS bench-keeper bench-sweep bench-generator DESTINATION pudica/native)
