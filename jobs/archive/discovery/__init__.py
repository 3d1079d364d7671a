"""Classification of listed files, image IDs, and matching of masks and table rows to images."""
