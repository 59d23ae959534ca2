# find_package(acceld) gives the target acceld::client.
get_filename_component(_acceld_prefix "${CMAKE_CURRENT_LIST_FILE}" REALPATH)
get_filename_component(_acceld_prefix "${_acceld_prefix}/../../../.." ABSOLUTE)
if(NOT TARGET acceld::client)
  file(GLOB _acceld_libraries "${_acceld_prefix}/lib/libabsl_*" "${_acceld_prefix}/lib/libprotobuf.*")
  add_library(acceld::client SHARED IMPORTED)
  set_target_properties(acceld::client PROPERTIES
    IMPORTED_LOCATION "${_acceld_prefix}/lib/libacceld_client.so"
    INTERFACE_COMPILE_FEATURES cxx_std_20
    INTERFACE_INCLUDE_DIRECTORIES "${_acceld_prefix}/include/acceld-client"
    INTERFACE_LINK_LIBRARIES "${_acceld_libraries};${_acceld_prefix}/lib/libstdc++.so.6;pthread")
endif()
