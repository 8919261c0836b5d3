file(GLOB sources CONFIGURE_DEPENDS
  base/*.c backend/*.c graph/*.c ops/*.c rewrite/*.c autograd/*.c autograd/*/*.c plan/*.c
  runtime/*.c layers/*.c train/*.c)
set(system_libraries m ${CMAKE_DL_LIBS} Threads::Threads)

# Compiled once, for the libraries and for tests of the internals.
add_library(nngrad-objects OBJECT ${sources})
target_include_directories(nngrad-objects PUBLIC include .)
target_link_libraries(nngrad-objects PUBLIC ${system_libraries})

# plugin.h's descriptions are the one list of kernels. Each starts with its name, indented by three.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/nngrad/plugin.h)
file(READ include/nngrad/plugin.h contract)
string(REGEX MATCHALL "\n//   [a-z0-9_]+" kernels "${contract}")
string(REGEX REPLACE "\n//   ([a-z0-9_]+);?" "\"\\1\",\n" kernels "${kernels}")
file(CONFIGURE OUTPUT kernel_names.inc CONTENT "${kernels}")
target_include_directories(nngrad-objects PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

nn_add_library(nngrad $<TARGET_OBJECTS:nngrad-objects>)
target_link_libraries(nngrad PRIVATE ${system_libraries})

# The static core is one object in which only the API is global, so that no private name can clash
# with one of the program's.
add_custom_command(OUTPUT nngrad.o DEPENDS nngrad-objects $<TARGET_OBJECTS:nngrad-objects>
  COMMAND ${CMAKE_LINKER} -r -o nngrad.o $<TARGET_OBJECTS:nngrad-objects>
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden nngrad.o
  COMMAND_EXPAND_LISTS VERBATIM)
add_library(nngrad-static STATIC ${CMAKE_CURRENT_BINARY_DIR}/nngrad.o)
add_library(nngrad::nngrad-static ALIAS nngrad-static)
set_target_properties(nngrad-static PROPERTIES OUTPUT_NAME nngrad LINKER_LANGUAGE C)
target_include_directories(nngrad-static INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(nngrad-static INTERFACE m ${CMAKE_DL_LIBS} pthread)
add_dependencies(nngrad-installed nngrad-static)
install(TARGETS nngrad-static EXPORT nngrad COMPONENT dev)

# Where a static core looks last: the configured prefix, and that of the .deb packages.
set_source_files_properties(backend/loader.c PROPERTIES COMPILE_DEFINITIONS
  NN_INSTALLED_PLUGINS="${CMAKE_INSTALL_FULL_LIBDIR}/nngrad:/usr/${CMAKE_INSTALL_LIBDIR}/nngrad")

include(io.cmake)
