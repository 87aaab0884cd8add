"""How a request is worded and its reply read. Nothing here touches a server or an image file."""
