include(CheckCSourceRuns)
pkg_check_modules(VULKAN QUIET IMPORTED_TARGET vulkan)
find_path(SHADERC_INCLUDE shaderc/shaderc.h)
find_library(SHADERC_SHARED NAMES shaderc_shared shaderc)
find_library(SHADERC_STATIC shaderc_combined)
find_path(VULKAN_INCLUDE vulkan/vulkan_core.h HINTS ${VULKAN_INCLUDE_DIRS})

# Sets `result` if shaderc, linked as CMAKE_REQUIRED_LIBRARIES, accepts a shader that starts so.
function(check_shaderc result preamble)
  if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
    return()
  endif()
  set(CMAKE_REQUIRED_INCLUDES ${SHADERC_INCLUDE})
  set(CMAKE_REQUIRED_QUIET ON)
  check_c_source_runs("
    #include <shaderc/shaderc.h>
    static const char text[] = \"#version 450\\n${preamble}\\nvoid main() {}\";
    int main(void) {
      return shaderc_result_get_compilation_status(shaderc_compile_into_spv(
          shaderc_compiler_initialize(), text, sizeof text - 1, shaderc_compute_shader, \"test\",
          \"main\", 0)) != 0;
    }" ${result})
endfunction()

# Debian 12's shared shaderc does not load, so it is used only where a test program runs.
if(SHADERC_INCLUDE AND SHADERC_SHARED)
  set(CMAKE_REQUIRED_LIBRARIES ${SHADERC_SHARED})
  check_shaderc(SHADERC_SHARED_WORKS "")
endif()
if(SHADERC_SHARED_WORKS)
  set(shaderc ${SHADERC_SHARED})
elseif(SHADERC_STATIC)
  pkg_check_modules(GLSLANG QUIET glslang spirv SPIRV-Tools)
  set(shaderc -Wl,--start-group ${SHADERC_STATIC} ${GLSLANG_LDFLAGS} -Wl,--end-group stdc++ m)
endif()

if(VULKAN_FOUND AND VULKAN_INCLUDE AND SHADERC_INCLUDE AND shaderc)
  set(found ON)
else()
  set(found OFF)
endif()
nn_optional_part(vulkan found "libvulkan-dev libshaderc-dev glslang-dev spirv-tools")
if(NOT found)
  return()
endif()

nn_add_plugin(vulkan device.c kernel.c list.c memory.c plan.c stream.c)
nn_gpu_embed(nngrad-vulkan dialect.glsl matrices.glsl)
target_include_directories(nngrad-vulkan SYSTEM PRIVATE ${VULKAN_INCLUDE} ${SHADERC_INCLUDE})
target_link_libraries(nngrad-vulkan PRIVATE nngrad-gpu PkgConfig::VULKAN ${shaderc})

set(CMAKE_REQUIRED_LIBRARIES ${shaderc})
check_shaderc(SHADERC_HAS_MATRICES "#extension GL_KHR_cooperative_matrix : require")
check_shaderc(SHADERC_HAS_BFLOAT16 "#extension GL_EXT_bfloat16 : require")
foreach(feature SHADERC_HAS_MATRICES SHADERC_HAS_BFLOAT16)
  if(${feature})
    target_compile_definitions(nngrad-vulkan PRIVATE ${feature})
  endif()
endforeach()
