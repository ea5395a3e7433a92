"""Typed, checked and documented settings, each declared once."""

from kerasrl.base.settings import Settings, refuse_unknown, register, setting, whole_number

__all__ = ["Settings", "refuse_unknown", "register", "setting", "whole_number"]
