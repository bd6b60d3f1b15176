"""The DINO detection network (Zhang et al., 2022), its two backbones, and STRIDE's collision module."""
