//! Turns OCI images into erofs root images.
