# The chat page's files go into the program as raw string literals, which page.cpp includes.
set(names
  index.html style.css icon.svg
  api.js app.js attachments.js conversation.js dom.js editor.js markdown.js settings.js store.js
  transcript.js)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${names})
set(entries "")
foreach(name ${names})
  file(READ ${name} content)
  string(APPEND entries "{\"${name}\", R\"carat_page(${content})carat_page\"},\n")
endforeach()
file(CONFIGURE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/page_files.inc CONTENT "@entries@" @ONLY)

target_sources(carat PRIVATE page.cpp)
set_source_files_properties(page.cpp TARGET_DIRECTORY carat PROPERTIES
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
