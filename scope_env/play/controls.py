"""Reads a keyboard, a mouse and gamepads as the pad."""

import numpy as np
import pygame
from pygame._sdl2 import controller

from world_model.pad import AIM, BUTTONS, CONTROLS, FIRE, JUMP, LX, LY, MELEE, RELOAD, RX, RY, STICKS, SWITCH

# By position on the keyboard, so that WASD is a cross in every layout.
KEYS = {
    pygame.KSCAN_W: (LY, -1),
    pygame.KSCAN_S: (LY, 1),
    pygame.KSCAN_A: (LX, -1),
    pygame.KSCAN_D: (LX, 1),
    pygame.KSCAN_LEFT: (RX, -1),
    pygame.KSCAN_RIGHT: (RX, 1),
    pygame.KSCAN_UP: (RY, -1),
    pygame.KSCAN_DOWN: (RY, 1),
    pygame.KSCAN_F: (FIRE, 1),
    pygame.KSCAN_LSHIFT: (AIM, 1),
    pygame.KSCAN_SPACE: (JUMP, 1),
    pygame.KSCAN_E: (MELEE, 1),
    pygame.KSCAN_R: (RELOAD, 1),
    pygame.KSCAN_Q: (SWITCH, 1),
}
MOUSE_BUTTONS = {pygame.BUTTON_LEFT: FIRE, pygame.BUTTON_RIGHT: AIM, pygame.BUTTON_MIDDLE: MELEE}
GAMEPAD_BUTTONS = {
    pygame.CONTROLLER_BUTTON_A: JUMP,
    pygame.CONTROLLER_BUTTON_RIGHTSTICK: MELEE,
    pygame.CONTROLLER_BUTTON_X: RELOAD,
    pygame.CONTROLLER_BUTTON_Y: SWITCH,
}
GAMEPAD_AXES = {
    pygame.CONTROLLER_AXIS_LEFTX: LX,
    pygame.CONTROLLER_AXIS_LEFTY: LY,
    pygame.CONTROLLER_AXIS_RIGHTX: RX,
    pygame.CONTROLLER_AXIS_RIGHTY: RY,
    pygame.CONTROLLER_AXIS_TRIGGERRIGHT: FIRE,
    pygame.CONTROLLER_AXIS_TRIGGERLEFT: AIM,
}
DEAD_ZONE = 0.15
MOUSE_PIXELS = 80  # moved within one step, for a full deflection


class Controls:
    """Make it once the window is open. `poll` returns the pad, and sets `quit`, `restart` and `paused`."""

    def __init__(self, use_mouse: bool, sensitivity: float = 1.0) -> None:
        self.quit = self.restart = self.paused = False
        self._use_mouse, self._sensitivity = use_mouse, sensitivity
        self._held: dict[tuple[str, int], tuple[int, float]] = {}  # by device and input: the control and its value
        self._gamepads: list[controller.Controller] = []  # a gamepad reports only while it is open
        controller.init()  # those already plugged in then announce themselves, as later ones do
        self._capture(use_mouse)

    def poll(self) -> np.ndarray:
        """The input since the last call, float32 (10,). A press that is already over still counts once."""
        pad, self.restart = np.zeros(len(CONTROLS), np.float32), False
        tapped: dict[tuple[str, int], tuple[int, float]] = {}
        for event in pygame.event.get():
            self._command(event)
            if event.type == pygame.MOUSEMOTION and self._captured:
                pad[[RX, RY]] += np.array(event.rel) * self._sensitivity / MOUSE_PIXELS
            elif change := _input_of(event):
                source, control, value = change
                self._held[source] = control, value
                if value and (source[0] != "axis" or control >= BUTTONS.start):
                    tapped[source] = control, value
        for control, value in (self._held | tapped).values():
            pad[control] += value
        pad[STICKS], pad[BUTTONS] = pad[STICKS].clip(-1, 1), pad[BUTTONS] > 0
        return pad

    def close(self) -> None:
        controller.quit()

    def _command(self, event: pygame.Event) -> None:
        key = event.key if event.type == pygame.KEYDOWN else None
        button = event.button if event.type == pygame.CONTROLLERBUTTONDOWN else None
        if event.type == pygame.QUIT or key == pygame.K_ESCAPE:
            self.quit = True
        elif key == pygame.K_RETURN or button == pygame.CONTROLLER_BUTTON_BACK:
            self.restart = True
        elif key == pygame.K_p or button == pygame.CONTROLLER_BUTTON_START:
            self.paused = not self.paused
            self._capture(self._use_mouse and not self.paused)
        elif event.type == pygame.CONTROLLERDEVICEADDED:
            self._gamepads.append(controller.Controller(event.device_index))
        elif event.type == pygame.CONTROLLERDEVICEREMOVED:
            self._held.clear()

    def _capture(self, captured: bool) -> None:
        self._captured = captured
        pygame.event.set_grab(captured)
        pygame.mouse.set_visible(not captured)  # hidden and grabbed, it moves without meeting the window's edge


def _input_of(event: pygame.Event) -> tuple[tuple[str, int], int, float] | None:
    """Which input an event is about, the control that it drives, and its new value."""
    if event.type in (pygame.KEYDOWN, pygame.KEYUP) and event.scancode in KEYS:
        control, sign = KEYS[event.scancode]
        return ("key", event.scancode), control, sign * (event.type == pygame.KEYDOWN)
    if event.type in (pygame.MOUSEBUTTONDOWN, pygame.MOUSEBUTTONUP) and event.button in MOUSE_BUTTONS:
        return ("mouse", event.button), MOUSE_BUTTONS[event.button], event.type == pygame.MOUSEBUTTONDOWN
    if event.type in (pygame.CONTROLLERBUTTONDOWN, pygame.CONTROLLERBUTTONUP) and event.button in GAMEPAD_BUTTONS:
        return ("button", event.button), GAMEPAD_BUTTONS[event.button], event.type == pygame.CONTROLLERBUTTONDOWN
    if event.type == pygame.CONTROLLERAXISMOTION and event.axis in GAMEPAD_AXES:
        travel = max(abs(event.value) / 32767 - DEAD_ZONE, 0) / (1 - DEAD_ZONE)
        return ("axis", event.axis), GAMEPAD_AXES[event.axis], travel * np.sign(event.value)
    return None
