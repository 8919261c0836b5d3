file(GLOB sources CONFIGURE_DEPENDS
  base/*.c backend/*.c graph/*.c ops/*.c autograd/*.c plan/*.c runtime/*.c layers/*.c train/*.c)
set(system_libraries m ${CMAKE_DL_LIBS} Threads::Threads)

# Compiled once, for the libraries and for tests of the internals.
add_library(nngrad-objects OBJECT ${sources})
target_include_directories(nngrad-objects PUBLIC include .)
target_link_libraries(nngrad-objects PUBLIC ${system_libraries})

nn_add_library(nngrad $<TARGET_OBJECTS:nngrad-objects>)
target_link_libraries(nngrad PRIVATE ${system_libraries})

set_source_files_properties(backend/loader.c PROPERTIES
  COMPILE_DEFINITIONS NN_INSTALLED_PLUGINS="${CMAKE_INSTALL_FULL_LIBDIR}/nngrad")
