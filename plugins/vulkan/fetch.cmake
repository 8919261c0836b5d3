# Fetches conda-forge's builds of shaderc and Vulkan's headers. The libraries live beside the plugin,
# in the build and wherever it is installed.
option(NN_FETCH_SHADERC "Download a shaderc for matrix units if the system's is too old" ON)
set(NN_DOWNLOADS ${PROJECT_BINARY_DIR}/downloads CACHE PATH "Holds the packages that are fetched")

set(channel https://conda.anaconda.org/conda-forge/linux-64)
set(packages shaderc-2026.3-hcebf71c_1 glslang-16.6.0-h980caa0_0 spirv-tools-2026.4-h7148c6a_0
             libvulkan-headers-1.4.341.0-h171cf75_0)
set(checksums 2fa613c823868ef6e05c2e756b1767269f24796564ea9cf4efde61abaae2816e
              390b9e94b29b53366673e5460b433c9daa34788f5cdabf8b30bf40cf086c60dd
              a24d01b6ebb6050734eb305ed08ba194b40f0d6682244485bb94f9c5f3588095
              6b97dff7e4593b415de82a858058e459a019dd8f8f985e2f0cc4fbc942d7140a)
set(sonames libshaderc.so.1 libglslang.so.16 libSPIRV-Tools.so libSPIRV-Tools-opt.so)

string(MD5 pins "${checksums}")
set(fetched_prefix ${CMAKE_CURRENT_BINARY_DIR}/toolchain-${pins})
set(fetched_libraries ${PROJECT_BINARY_DIR}/lib/nngrad/shaderc)

function(has_checksum result path checksum)
  set(actual "")
  if(EXISTS ${path})
    file(SHA256 ${path} actual)
  endif()
  string(COMPARE EQUAL "${actual}" ${checksum} matches)
  set(${result} ${matches} PARENT_SCOPE)
endfunction()

# Sets `obstacle` unless the package ends up in NN_DOWNLOADS. The first is the smallest, and so
# shows soonest that the network does not answer.
function(download_package obstacle package checksum)
  set(path ${NN_DOWNLOADS}/${package}.conda)
  has_checksum(present ${path} ${checksum})
  if(present)
    return()
  elseif(NOT "$ENV{NN_NO_INSTALL}" STREQUAL "" OR FETCHCONTENT_FULLY_DISCONNECTED)
    string(CONCAT why "NN_NO_INSTALL or FETCHCONTENT_FULLY_DISCONNECTED forbids fetching newer ones. "
                      "Run cmake again without that")
  else()
    message(STATUS "Fetching ${channel}/${package}.conda")
    set(seconds 600)
    if(package MATCHES ^shaderc)
      set(seconds 20)
    endif()
    file(DOWNLOAD ${channel}/${package}.conda ${path} STATUS status TIMEOUT ${seconds}
         INACTIVITY_TIMEOUT 20)
    has_checksum(present ${path} ${checksum})
    if(present)
      return()
    endif()
    file(REMOVE ${path})
    list(GET status 1 reason)
    string(REPLACE "No error" "wrong checksum" reason "${reason}")
    set(why "fetching newer ones failed: ${reason}. Run cmake again when online")
  endif()
  list(JOIN packages ".conda, " names)
  set(${obstacle} "${why}, or after copying ${names}.conda from ${channel} to ${NN_DOWNLOADS}"
      PARENT_SCOPE)
endfunction()

# A package is a zip file of two archives: its files, and its description.
function(unpack_package package)
  set(inner ${fetched_prefix}/${package})
  file(ARCHIVE_EXTRACT INPUT ${NN_DOWNLOADS}/${package}.conda DESTINATION ${inner})
  file(ARCHIVE_EXTRACT INPUT ${inner}/pkg-${package}.tar.zst DESTINATION ${fetched_prefix})
  file(ARCHIVE_EXTRACT INPUT ${inner}/info-${package}.tar.zst DESTINATION ${inner})
  file(COPY ${inner}/info/licenses/ DESTINATION ${fetched_prefix}/licenses/${package})
  file(REMOVE_RECURSE ${inner} ${fetched_prefix}/bin ${fetched_prefix}/share)
endfunction()

# Sets `result` to what kept it from filling fetched_prefix and fetched_libraries, or to nothing.
function(fetch_toolchain result)
  set(why "")
  if(NOT NN_FETCH_SHADERC)
    set(why "NN_FETCH_SHADERC is off. Turn it on to fetch newer ones")
  elseif(CMAKE_CROSSCOMPILING OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    set(why "newer ones are fetched only for a native build on x86-64. Upgrade them")
  elseif(NOT EXISTS ${fetched_prefix}/complete)
    foreach(package checksum IN ZIP_LISTS packages checksums)
      if(NOT why)
        download_package(why ${package} ${checksum})
      endif()
      if(NOT why)
        unpack_package(${package})
      endif()
    endforeach()
  endif()
  set(${result} "${why}" PARENT_SCOPE)
  if(NOT why)
    file(TOUCH ${fetched_prefix}/complete)
    foreach(soname IN LISTS sonames)
      configure_file(${fetched_prefix}/lib/${soname} ${fetched_libraries}/${soname} COPYONLY)
    endforeach()
  endif()
endfunction()

function(install_fetched_toolchain)
  list(TRANSFORM sonames PREPEND ${fetched_libraries}/)
  install(FILES ${sonames} DESTINATION ${CMAKE_INSTALL_LIBDIR}/nngrad/shaderc COMPONENT vulkan)
  install(DIRECTORY ${fetched_prefix}/licenses/ DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/nngrad-vulkan
          COMPONENT vulkan)
endfunction()
