find_package(OpenCL 1.2 QUIET)
if(OpenCL_FOUND AND TARGET nngrad-gpu)
  set(found ON)
else()
  set(found OFF)
endif()
nn_optional_part(opencl found "ocl-icd-opencl-dev libxxhash-dev")
if(NOT found)
  return()
endif()

file(GLOB hopper_sources CONFIGURE_DEPENDS hopper/*.c)
file(GLOB hopper_kernels CONFIGURE_DEPENDS hopper/*.cl)
nn_add_plugin(opencl compilers.c device.c kernel.c list.c matrices.c messages.c plan.c program.c
  ${hopper_sources})
nn_gpu_embed(nngrad-opencl dialect_sources.h dialect.cl intel_matrices.cl matrices.cl registers.cl
  ${hopper_kernels})
target_include_directories(nngrad-opencl PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(nngrad-opencl PRIVATE nngrad-gpu OpenCL::OpenCL ${CMAKE_DL_LIBS})

add_executable(nngrad-opencl-compiler compiler.c messages.c program.c hopper/assembly.c ../gpu/text.c)
target_include_directories(nngrad-opencl-compiler PRIVATE
  $<TARGET_PROPERTY:nngrad-opencl,INCLUDE_DIRECTORIES>)
target_link_libraries(nngrad-opencl-compiler PRIVATE OpenCL::OpenCL)
set_target_properties(nngrad-opencl-compiler PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/nngrad)
add_dependencies(nngrad-opencl nngrad-opencl-compiler)
install(TARGETS nngrad-opencl-compiler DESTINATION ${CMAKE_INSTALL_LIBDIR}/nngrad COMPONENT opencl)
