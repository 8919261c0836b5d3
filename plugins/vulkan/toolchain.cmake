# Finds shaderc and Vulkan's headers: the system's if they know today's matrix units, else fetched
# ones, else the system's all the same. Sets `shaderc`, the libraries, and `toolchain_headers`.
include(fetch.cmake)

# Sets `result` if `shaderc` loads and knows this extension of GLSL.
function(check_shaderc result extension)
  string(MD5 key "${shaderc} ${toolchain_headers}")
  set(known SHADERC_${key}_${extension})
  if(NOT DEFINED ${known} AND (NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR))
    try_run(${known}_STATUS ${known}_BUILT ${CMAKE_CURRENT_BINARY_DIR}
      ${CMAKE_CURRENT_SOURCE_DIR}/check_shaderc.c
      CMAKE_FLAGS "-DINCLUDE_DIRECTORIES=${toolchain_headers}"
      LINK_LIBRARIES ${shaderc} RUN_OUTPUT_VARIABLE ignored ARGS ${extension})
    string(COMPARE EQUAL "${${known}_STATUS}" 0 succeeded)
    set(${known} ${succeeded} CACHE INTERNAL "")
  endif()
  set(${result} "${${known}}" PARENT_SCOPE)
endfunction()

# Sets `result` if the toolchain has bf16, which is the latest of what matrix units need.
function(check_current result)
  set(${result} OFF PARENT_SCOPE)
  if(shaderc)
    list(GET toolchain_headers 0 folder)
    file(STRINGS ${folder}/vulkan/vulkan_core.h declared REGEX "^#define VK_KHR_shader_bfloat16 ")
    if(declared)
      check_shaderc(known GL_EXT_bfloat16)
      set(${result} ${known} PARENT_SCOPE)
    endif()
  endif()
endfunction()

macro(use_system_toolchain)
  find_path(VULKAN_INCLUDE vulkan/vulkan_core.h HINTS ${VULKAN_INCLUDE_DIRS})
  find_path(SHADERC_INCLUDE shaderc/shaderc.h)
  find_library(SHADERC_SHARED NAMES shaderc_shared shaderc)
  find_library(SHADERC_STATIC shaderc_combined)
  set(toolchain_headers ${VULKAN_INCLUDE} ${SHADERC_INCLUDE})
  set(shaderc "")
  if(VULKAN_INCLUDE AND SHADERC_INCLUDE)
    set(loads OFF)
    if(SHADERC_SHARED) # Debian 12's does not load
      set(shaderc ${SHADERC_SHARED})
      check_shaderc(loads GL_EXT_control_flow_attributes)
    endif()
    if(NOT loads AND SHADERC_STATIC)
      pkg_check_modules(GLSLANG QUIET glslang spirv SPIRV-Tools)
      set(shaderc -Wl,--start-group ${SHADERC_STATIC} ${GLSLANG_LDFLAGS} -Wl,--end-group stdc++ m)
    elseif(NOT loads)
      set(shaderc "")
    endif()
  endif()
endmacro()

use_system_toolchain()
check_current(toolchain_is_current)
if(toolchain_is_current)
  return()
endif()

fetch_toolchain(obstacle)
if(NOT obstacle)
  set(shaderc ${fetched_libraries}/libshaderc.so.1)
  set(toolchain_headers ${fetched_prefix}/include)
  check_current(toolchain_is_current)
  set(obstacle "the one that was fetched does not run here: it needs the libstdc++ of GCC 11")
endif()
if(toolchain_is_current)
  install_fetched_toolchain()
else()
  use_system_toolchain()
  if(shaderc)
    message(WARNING
      "The Vulkan plugin will lack matrix units, or their bf16, and large models will train several "
      "times slower on it. This system's shaderc or Vulkan headers are too old, and ${obstacle}. "
      "Or name a prefix with shaderc 2025.2 and Vulkan headers 1.4.311, or later ones, in "
      "CMAKE_PREFIX_PATH, after deleting CMakeCache.txt.")
  endif()
endif()
