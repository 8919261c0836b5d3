# What the Vulkan and OpenCL plugins share.
pkg_check_modules(XXHASH QUIET IMPORTED_TARGET GLOBAL libxxhash>=0.8)
if(NOT XXHASH_FOUND)
  return()
endif()

# Compiles files of kernel text into the target, without their comments, and declares them in
# `header`. NAME.EXTENSION becomes the string gpu_NAME_source, up to its first line `#section PART`,
# which starts gpu_NAME_PART_source.
function(nn_gpu_embed target header)
  foreach(file IN LISTS ARGN)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
    get_filename_component(name ${file} NAME_WE)
    file(READ ${file} text)
    string(REGEX REPLACE " *//[^\n]*" "" text "\n${text}")
    string(REGEX REPLACE "\n\n+" "\n" text "${text}")
    string(REGEX MATCHALL "\n#section [a-z0-9_]+" markers "${text}")
    string(REPLACE "\n#section " "${name}_" symbols "${name};${markers}")
    # A CMake list cannot hold such text, so it is split as bytes, at a ` (0x60) for each marker.
    string(REGEX REPLACE "\n#section [a-z0-9_]+" "\n`" text "${text}")
    string(HEX "${text}" bytes)
    string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
    string(REPLACE "0x60," ";" sections "${bytes}")
    foreach(symbol section IN ZIP_LISTS symbols sections)
      if(symbol)
        string(APPEND declarations "extern const char gpu_${symbol}_source[];\n")
        string(APPEND definitions "const char gpu_${symbol}_source[] = {${section} 0};\n")
      endif()
    endforeach()
  endforeach()
  file(CONFIGURE OUTPUT ${header} CONTENT "#pragma once\n${declarations}")
  file(CONFIGURE OUTPUT sources.c CONTENT "${definitions}")
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/sources.c)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

file(GLOB sources CONFIGURE_DEPENDS *.c codegen/*.c kernels/*.c runtime/*.c)
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.kernel)
add_library(nngrad-gpu OBJECT ${sources})
nn_gpu_embed(nngrad-gpu kernel_sources.h ${kernels})
target_include_directories(nngrad-gpu PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${CMAKE_CURRENT_BINARY_DIR}
                                             ${PROJECT_SOURCE_DIR}/core/include)
target_link_options(nngrad-gpu INTERFACE
  -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_libraries(nngrad-gpu PUBLIC m Threads::Threads PkgConfig::XXHASH)
