# What the Vulkan and OpenCL plugins share.

# Compiles each file NAME.EXTENSION into the target, as `const char gpu_NAME_source[]`.
function(nn_gpu_embed target)
  set(script ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/embed.cmake)
  foreach(file IN LISTS ARGN)
    get_filename_component(input ${file} ABSOLUTE)
    get_filename_component(name ${file} NAME_WE)
    set(output ${CMAKE_CURRENT_BINARY_DIR}/${name}_source.c)
    add_custom_command(OUTPUT ${output} DEPENDS ${input} ${script} VERBATIM
      COMMAND ${CMAKE_COMMAND} -DINPUT=${input} -DOUTPUT=${output} -DSYMBOL=gpu_${name}_source
              -P ${script})
    target_sources(${target} PRIVATE ${output})
  endforeach()
endfunction()

file(GLOB sources CONFIGURE_DEPENDS *.c codegen/*.c kernels/*.c runtime/*.c)
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.kernel)
add_library(nngrad-gpu OBJECT ${sources})
nn_gpu_embed(nngrad-gpu ${kernels})
target_include_directories(nngrad-gpu PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}
                                             ${PROJECT_SOURCE_DIR}/core/include)
target_link_libraries(nngrad-gpu PUBLIC m Threads::Threads)
