"""Huawei's AIPP, on Ascend chips and SS928's NNN core, and the dialect of SS928's SVP_NNN core."""
